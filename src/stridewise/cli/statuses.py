"""The exit statuses of `stridewise`. As in a shell, a signal gives 128 plus the signal's number."""

OK = 0
FAILURE = 1
USAGE_ERROR = 2
INTERNAL_ERROR = 3
INTERRUPTED = 130
PIPE_CLOSED = 141
TERMINATED = 143
