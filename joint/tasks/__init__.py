"""ASR, TTS, voice conversion and speaker recognition, on NumPy arrays and any `Runtime`."""
