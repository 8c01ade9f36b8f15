"""Writing a graph: nodes, ports, handlers, policies and the plan."""
