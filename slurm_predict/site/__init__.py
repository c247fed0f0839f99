"""A site's settings and folders, and the writing of files that many hosts share."""
