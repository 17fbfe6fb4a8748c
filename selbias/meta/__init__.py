"""Evidence pooled across studies, sites or years, by a hierarchical PyMC model."""
