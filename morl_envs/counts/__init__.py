"""What has been seen of an environment, and the empirical model that it makes."""
