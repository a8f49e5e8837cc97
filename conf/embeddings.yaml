# Shorten embeddings for a vector index. Run by pipelines/reduce_embeddings.sh.
input:
  path: ${EMBEDDINGS}
  columns: [embedding]
pca:
  n_components: 128
  normalize: true      # unit length, so that a dot product is a cosine
model: ${OUT}/model.pca
output:
  path: ${OUT}/vectors.parquet
  vector: embedding
compute:
  memory: 2GB
