"""`etude lab hands`: two hands' joints from events, after EventEgoHands++."""
