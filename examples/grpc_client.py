"""Synthesis, transcription, voice conversion, speaker verification and streaming transcription over gRPC.

Usage: python examples/grpc_client.py HOST:PORT, with the gRPC address that `joint serve` prints, and its
API key, if it has one, in $JOINT_API_KEY. It needs only grpcio, grpcio-tools and speech.proto.
"""

import os
import sys
from itertools import batched
from pathlib import Path

import grpc

TEXT = "Please bring the green box to the kitchen. It is behind the door."
CHUNK_BYTES = 3200  # 0.1 s of 16-bit PCM at 16 kHz


def main(address: str) -> None:
    """Call the server at `address`, and print the results."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "joint" / "serve"))
    messages, services = grpc.protos_and_services("speech.proto")
    metadata = [("authorization", f"Bearer {os.environ.get('JOINT_API_KEY', '')}")]
    with grpc.insecure_channel(address) as channel:
        stub = services.SpeechStub(channel)
        voices = stub.ListVoices(messages.Empty(), metadata=metadata).names

        chunks = stub.Speak(messages.SpeakRequest(text=TEXT, encoding={"format": "wav"}), metadata=metadata)
        spoken = b"".join(chunk.data for chunk in chunks)
        print("transcript:", stub.Transcribe(messages.TranscribeRequest(audio=spoken), metadata=metadata).text)

        request = messages.ConvertRequest(
            audio=spoken, voice={"name": voices[1]}, encoding={"format": "wav"}, sample_rate=16000
        )
        converted = b"".join(chunk.data for chunk in stub.Convert(request, metadata=metadata))
        result = stub.Verify(messages.VerifyRequest(first=spoken, second=converted), metadata=metadata)
        print(f"converted to {voices[1]}: {'the same' if result.same else 'another'} speaker")

        pcm = converted[44:]  # raw PCM without the WAV header, as from a microphone
        requests = (messages.ListenRequest(pcm=bytes(chunk)) for chunk in batched(pcm, CHUNK_BYTES))
        for update in stub.Listen(requests, metadata=metadata):
            print("final:" if update.final else "partial:", update.text)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
