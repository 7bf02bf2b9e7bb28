"""The command's exit statuses. Those for signals are the shell's."""

OK = 0
FAILURE = 1
USAGE_ERROR = 2
INTERNAL_ERROR = 3
INTERRUPTED = 130
PIPE_CLOSED = 141
TERMINATED = 143
