"""`etude lab flow`: a picture flows into its result, after FlowInOne."""
