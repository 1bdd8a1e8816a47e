"""Work on a stranger's file in a child process, under limits of time and memory."""
