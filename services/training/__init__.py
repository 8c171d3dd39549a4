"""`threadcred train` and `threadcred evaluate`: train and evaluate models on labelled data sets."""
