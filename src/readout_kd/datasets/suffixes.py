"""What a file's suffix says about it."""

# These must decode. Some never will, but a dataset mustn't lose images without a word.
IMAGE_SUFFIXES = {
    *("jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "avif", "heic"),
    *("heif", "hif", "ppm", "pgm", "pbm", "pnm", "jp2", "j2k", "mpo"),
    *("jxl", "svg", "psd", "exr", "tga", "dcm", "dng", "cr2", "cr3", "nef", "arw", "raf", "orf"),
}
# These are passed over unopened. Any other file is an image if it starts like one.
OTHER_SUFFIXES = {
    *("txt", "md", "rst", "rtf", "pdf", "doc", "docx", "html", "htm", "log", "url", "lnk"),
    *("csv", "tsv", "xls", "xlsx", "json", "jsonl", "xml", "yaml", "yml", "toml", "parquet"),
    *("db", "ini", "cfg", "xmp", "aae", "identifier", "md5", "sha256", "cache", "bak", "tmp"),
    *("py", "ipynb", "sh", "m", "mat", "pkl", "lst", "zip", "tar", "gz", "tgz", "7z", "rar"),
    *("npy", "npz", "pt", "pth", "h5", "onnx", "safetensors", "dvc", "tfw", "ovr", "thm"),
    *("mov", "mp4", "m4v", "avi", "mkv", "webm", "wav", "mp3"),
}
TABLE_SUFFIXES = {"csv", "tsv", "txt", "jsonl"}
SPREADSHEET_SUFFIXES = {"xlsx", "xls", "ods", "numbers"}
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def suffix_of(name: str) -> str:
    stem, _, suffix = name.rpartition("/")[2].rpartition(".")
    return suffix.lower() if stem else ""
