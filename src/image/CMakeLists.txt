pkg_check_modules(image_codecs REQUIRED IMPORTED_TARGET libturbojpeg libpng libwebp libexif)
snug_part(image USES snug_graph PRIVATE PkgConfig::image_codecs)
