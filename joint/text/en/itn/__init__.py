"""Inverse text normalisation (ITN): rules from spoken to written English."""
