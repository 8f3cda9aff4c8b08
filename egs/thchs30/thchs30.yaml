# The 25 hours of training speech have few distinct sentences, so the units are pinyin syllables, not characters.
extends: transformer
model:
  language: {code: zh, units: pinyin}
