"""`port play`: a page that shows a live world and steers it."""
