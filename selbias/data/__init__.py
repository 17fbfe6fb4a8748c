"""Tables checked and encoded once into arrays, and the reading of files."""
