extends: transformer
model:
  language: {code: zh}
