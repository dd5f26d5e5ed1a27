"""numpy's .npy and .npz files."""
