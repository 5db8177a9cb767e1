datasets:
  train: [toy_Books/v1, toy_News/v2, toy_Subtitles/v2018]
  test: [toy_Devtest/v1, toy_Talks/v1]
  mono: toy_Crawl/2021
updates: 6000
save_freq: 500
chunks: 3
