"""What the defaults do: the first look at a module, the step size, and the way to a minimum."""
