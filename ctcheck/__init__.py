"""The checks that ask whether code is constant-time. Campaigns run them."""
