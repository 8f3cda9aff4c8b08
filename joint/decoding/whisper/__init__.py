"""Decoding with Whisper's pretrained decoder, which the CTC head drafts for, times and guards."""
