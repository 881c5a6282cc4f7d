"""Study files on disk: loading, merging, writing, and the code and data that travel with them."""
