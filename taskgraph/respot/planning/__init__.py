"""What is cached, resumed or new, and the graph that is submitted."""
