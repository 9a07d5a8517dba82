/* Reaches the fields of libdarknet's structs that its functions do not. */
#include <darknet.h>
#include <string.h>

int count_layers(network *net) { return net->n; }
int count_outputs(network *net, int i) { return net->layers[i].outputs; }
int count_truths(network *net) { return net->truths; }
float *output_of(network *net, int i) { return net->layers[i].output; }
float *delta_of(network *net, int i) { return net->layers[i].delta; }

int is_head(network *net, int i) {
    LAYER_TYPE type = net->layers[i].type;
    return type == YOLO || type == REGION || type == DETECTION;
}

void forward_in_training(network *net, float *input, float *truth, size_t seen) {
    memcpy(net->input, input, net->inputs * sizeof(float));
    memcpy(net->truth, truth, net->truths * sizeof(float));
    *net->seen = seen;
    net->train = 1;
    forward_network(net);
}

/* Rows of x, y, w, h (relative), class and score, after Darknet's own NMS. */
int detect(network *net, float threshold, float nms, float *rows, int capacity) {
    int count = 0, filled = 0, classes = net->layers[net->n - 1].classes;
    int v1 = net->layers[net->n - 1].type == DETECTION;
    detection *found = get_network_boxes(net, v1 ? 1 : net->w, v1 ? 1 : net->h, threshold, 0, 0, 1, &count);
    do_nms_sort(found, count, classes, nms);
    for (int i = 0; i < count; i++)
        for (int k = 0; k < classes; k++)
            if (found[i].prob[k] > 0 && filled < capacity) {
                box b = found[i].bbox;
                float row[] = {b.x, b.y, b.w, b.h, k, found[i].prob[k]};
                memcpy(rows + 6 * filled++, row, sizeof row);
            }
    free_detections(found, count);
    return filled;
}
