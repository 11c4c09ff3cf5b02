"""The frozen copy: freezing the user's tree, building copies of it, and guarding them."""
