# Reads X, y and the lambdas as raw doubles, then prints 5-fold errors for each further byte.
suppressMessages(library(glmnet))
size <- as.integer(commandArgs(TRUE))
input <- file("stdin", "rb")
X <- matrix(readBin(input, "double", size[1] * size[2]), size[1])
y <- readBin(input, "double", size[1])
lambda <- readBin(input, "double", size[3])
folds <- sort(rep_len(1:5, size[1]))
cat("ready\n")
while (length(readBin(input, "raw", 1))) {
  fit <- cv.glmnet(X, y, alpha = 0, lambda = lambda, foldid = folds, standardize = FALSE)
  cat(sprintf("%.17g", rev(fit$cvm)), "\n")
}
