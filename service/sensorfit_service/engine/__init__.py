"""One network without I/O and with the clock passed in: admission, rounds, the estimator and history."""
