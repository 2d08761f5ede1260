/* Prints the five ImageNet classes that fit a photo best:
 *
 *     cmake -B build && cmake --build build
 *     build/classify squeezenet-fp16 photo.jpg
 *
 * The model is a file or anything that `kiln pull` takes. Its input is prepared as for Caffe's networks, SqueezeNet
 * among them: 224x224 pixels, as planes of blue, green and red from 0 to 255, less ImageNet's means. */
#include <kiln/kiln.h>
#include <kiln/pull.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* It needs stdio.h first. */
#include <jpeglib.h>

enum { SIDE = 224, SHOWN = 5 };

static kiln_error err;

static void check(kiln_status status) {
    if (!status) return;
    fprintf(stderr, "%s\n", err.message);
    exit(EXIT_FAILURE);
}

/* Scales the square at the photo's centre: each pixel is the mean of those that it covers. */
static void fit(JSAMPARRAY rows, size_t width, size_t height, float planes[3][SIDE][SIDE]) {
    static const float means[3] = {104, 117, 123};
    const size_t side = width < height ? width : height, box = (side + SIDE - 1) / SIDE;
    for (size_t c = 0; c < 3; c++)
        for (size_t y = 0; y < SIDE; y++)
            for (size_t x = 0; x < SIDE; x++) {
                const size_t top = (height - side) / 2 + y * side / SIDE, left = (width - side) / 2 + x * side / SIDE;
                float sum = 0;
                for (size_t row = top; row < top + box; row++)
                    for (size_t column = left; column < left + box; column++) sum += rows[row][3 * column + 2 - c];
                planes[c][y][x] = sum / (float)(box * box) - means[c];
            }
}

/* On a bad file, libjpeg prints the cause and ends the program. */
static void read_photo(FILE *file, float planes[3][SIDE][SIDE]) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_decompress(&jpeg);
    jpeg_stdio_src(&jpeg, file);
    jpeg_read_header(&jpeg, TRUE);
    jpeg.out_color_space = JCS_RGB;
    jpeg_start_decompress(&jpeg);
    const JDIMENSION width = jpeg.output_width, height = jpeg.output_height;
    JSAMPARRAY rows = jpeg.mem->alloc_sarray((j_common_ptr)&jpeg, JPOOL_IMAGE, 3 * width, height);
    while (jpeg.output_scanline < height) jpeg_read_scanlines(&jpeg, rows + jpeg.output_scanline, 1);
    fit(rows, width, height, planes);
    jpeg_destroy_decompress(&jpeg);
}

static void print_best(float *scores, size_t count) {
    for (size_t shown = 0; shown < SHOWN && shown < count; shown++) {
        size_t best = 0;
        for (size_t i = 1; i < count; i++)
            if (scores[i] > scores[best]) best = i;
        printf("class %zu: %.3f\n", best, scores[best]);
        scores[best] = -INFINITY;
    }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("Usage: classify MODEL PHOTO.jpg\n", stderr);
        return EXIT_FAILURE;
    }
    FILE *file = fopen(argv[2], "rb");
    if (!file) {
        perror(argv[2]);
        return EXIT_FAILURE;
    }
    static float planes[3][SIDE][SIDE];
    read_photo(file, planes);
    fclose(file);

    kiln_path pulled;
    const bool is_source = kiln_pull_is_source(argv[1]);
    if (is_source) check(kiln_pull(argv[1], NULL, &pulled, &err));
    kiln_model *model;
    kiln_session *session;
    check(kiln_model_load(is_source ? pulled.text : argv[1], &model, &err));
    check(kiln_session_create(model, NULL, NULL, &session, &err));

    /* The casts let the model be of any float type. */
    const kiln_port *port = kiln_model_input(model, 0);
    kiln_tensor *photo, *input, *output = NULL, *scores;
    void *data;
    check(kiln_tensor_wrap(planes, KILN_F32, 4, (int64_t[]){1, 3, SIDE, SIDE}, &photo, &err));
    check(kiln_tensor_cast(photo, port ? port->type : KILN_F32, &input, &err));
    check(kiln_session_run(session, &input, 1, &output, 1, &err));
    check(kiln_tensor_cast(output, KILN_F32, &scores, &err));
    check(kiln_tensor_map(scores, KILN_READ_WRITE, &data, &err));
    print_best(data, kiln_tensor_count(scores));
    check(kiln_tensor_unmap(scores, &err));

    kiln_tensor_release(scores);
    kiln_tensor_release(output);
    kiln_tensor_release(input);
    kiln_tensor_release(photo);
    kiln_session_release(session);
    kiln_model_release(model);
    return EXIT_SUCCESS;
}
