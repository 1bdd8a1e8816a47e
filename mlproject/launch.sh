# MLflow starts commands in this folder. Where the system tells, go back to the folder that
# `mlflow run` was typed in, so that a relative path or SQLite URI means what it meant there.
if [ -d "/proc/$PPID/cwd" ]; then cd -P "/proc/$PPID/cwd"; fi
exec ownmark "$@"
