"""Monte-Carlo experiments on the estimator that the server runs, with the theory beside them."""
