{ global: tbe_*; local: *; };
