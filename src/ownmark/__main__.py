from ownmark.platform.cli import main

main()
