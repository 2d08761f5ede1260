import java.awt.Image;
import java.awt.image.BufferedImage;
import java.io.File;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.util.Comparator;
import java.util.stream.IntStream;
import javax.imageio.ImageIO;
import kiln.Model;
import kiln.Outputs;
import kiln.Session;
import kiln.Tensor;
import kiln.Type;

/**
 * Prints the five ImageNet classes that fit a photo best:
 *
 * <pre>
 * java -cp build/kiln.jar -Djava.library.path=build examples/java/Classify.java \
 *     "$(build/kiln pull squeezenet-fp16)" photo.jpg
 * </pre>
 *
 * The input is prepared as for Caffe's networks, SqueezeNet among them: 224x224 pixels, as planes of blue, green and
 * red from 0 to 255, less ImageNet's means.
 */
public final class Classify {
    private static final int SIDE = 224;
    private static final float[] MEANS = {104, 117, 123};

    private static void fit(BufferedImage photo, FloatBuffer planes) {
        int side = Math.min(photo.getWidth(), photo.getHeight());
        Image square = photo.getSubimage((photo.getWidth() - side) / 2, (photo.getHeight() - side) / 2, side, side);
        BufferedImage small = new BufferedImage(SIDE, SIDE, BufferedImage.TYPE_INT_RGB);
        small.getGraphics().drawImage(square.getScaledInstance(SIDE, SIDE, Image.SCALE_AREA_AVERAGING), 0, 0, null);
        int[] pixels = small.getRGB(0, 0, SIDE, SIDE, null, 0, SIDE);
        for (int c = 0; c < 3; c++)
            for (int pixel : pixels) planes.put((pixel >> 8 * c & 255) - MEANS[c]);
    }

    public static void main(String[] arguments) throws IOException {
        try (Model model = Model.load(new File(arguments[0])); Session session = new Session(model);
             Tensor photo = Tensor.allocate(Type.FLOAT32, 1, 3, SIDE, SIDE)) {
            fit(ImageIO.read(new File(arguments[1])), photo.getBuffer().asFloatBuffer());
            // The cast lets the model be of any float type.
            try (Tensor input = photo.cast(model.getInputs().get(0).getType()); Outputs outputs = session.run(input)) {
                float[] scores = outputs.get(0).toFloatArray();
                IntStream.range(0, scores.length)
                    .boxed()
                    .sorted(Comparator.comparing(i -> - scores[i]))
                    .limit(5)
                    .forEach(i -> System.out.printf("class %d: %.3f%n", i, scores[i]));
            }
        }
    }
}
