"""Each probe measures one ability against a control."""
