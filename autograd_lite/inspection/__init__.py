"""Tools for inspecting at a graph and its gradients."""
