"""Which keys a store holds, and what each was made from."""
