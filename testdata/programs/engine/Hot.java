// Gets hot enough to be compiled, deoptimised and collected.
public class Hot {
    public static void main(String[] args) {
        long total = 0;
        for (int i = 0; i < 100_000; i++) {
            try {
                total += (i % 30_000 == 29_999 ? null : Integer.toString(i)).hashCode();
            } catch (NullPointerException expected) {
                total++;
            }
        }
        System.out.println(total);
    }
}
