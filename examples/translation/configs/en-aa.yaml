src: en
trg: aa
datasets:
  train: [toy_Books/v1, toy_News/v2]
  test: [toy_Devtest/v1]
  mono: [toy_Crawl/2021]
teacher-ensemble: 2
split-chunks: 2
backtranslate: true
updates: 1500
