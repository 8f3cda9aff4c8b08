"""The stages of speech synthesis between directed text and output samples."""
