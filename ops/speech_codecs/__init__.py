"""Speech tokenizers, and the formats in which their tokens are kept. Importing this is light."""
