"""Plays the handlers of governors: an assignment in, a result out."""
