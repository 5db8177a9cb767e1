src: en
trg: bb
datasets:
  train: [toy_Subtitles/v2018]
  test: [toy_Newstest/v1]
  mono: [toy_Crawl/2021]
teacher-ensemble: 1
split-chunks: 1
backtranslate: false
updates: 1500
