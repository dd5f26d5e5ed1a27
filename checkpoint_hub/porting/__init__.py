"""Porting weights between frameworks: rules, their checking and running, and their suggestion."""
