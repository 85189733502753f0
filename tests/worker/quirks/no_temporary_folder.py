import tempfile

tempfile.tempdir = "/no/such/folder"
