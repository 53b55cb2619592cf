"""TFF's encoders, decoders and transformer."""
