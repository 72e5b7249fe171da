"""Tables and arrays with a target, sample weights, groups and a time order."""
