"""`readout-kd doctor`: does this machine train correctly, and how long would a config take?"""
