"""One package per feature. The module of each built-in step has the name that workflows use."""
