# Writes the point patterns and spatstat's translation-corrected L that test_summaries.py checks against.
# Run in this folder: Rscript make.R   (stored values: spatstat.explore 3.0-6)
suppressMessages(library(spatstat))
set.seed(1)
# spatstat takes a polygon's overlap with itself from a pixel image, by default a coarse one.
spatstat.options(npixel = 2048)

windows <- list(
  rectangle = owin(c(-100, 300), c(50, 300)),
  holed = owin(poly = list(
    list(x = c(0, 400, 420, 220, 180, -20), y = c(0, 30, 200, 170, 380, 340)),
    list(x = c(60, 70, 150, 140), y = c(80, 170, 150, 70))
  ))
)
r <- seq(0, 80, by = 2)

for (name in names(windows)) {
  window <- windows[[name]]
  clustered <- rThomas(1.2e-4, 14, 14, win = window)
  pattern <- superimpose(a = clustered, b = rjitter(rthin(clustered, 0.4), 9), c = runifpoint(90, window))
  cells <- data.frame(x = round(pattern$x, 4), y = round(pattern$y, 4), type = marks(pattern))
  pattern <- ppp(cells$x, cells$y, window = window, marks = cells$type)
  values <- data.frame(r = r)
  for (pair in c("aa", "ab", "ac", "ba", "bb", "cb", "cc")) {
    l <- Lcross(pattern, substr(pair, 1, 1), substr(pair, 2, 2), r = r, correction = "translate")
    values[[pair]] <- signif(l$trans, 10)
  }
  write.csv(cells, paste0(name, "_cells.csv"), row.names = FALSE, quote = FALSE)
  write.csv(values[-1, ], paste0(name, "_l.csv"), row.names = FALSE, quote = FALSE)
}
