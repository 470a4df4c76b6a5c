"""The methods that the LipsLev paper compares itself with."""
