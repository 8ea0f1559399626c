"""The parts of the manual that are made from the code, for update_reference.py and make_pictures.py."""
