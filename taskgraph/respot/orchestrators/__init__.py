"""Where tasks run: this machine, Kubernetes and Taskcluster."""
