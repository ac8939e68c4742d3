"""Saves the sensors' raw inputs to a file, and reads them back."""
